//! The fuzz target whose body is `verbsim_fuzz::verbs`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(verbs);
