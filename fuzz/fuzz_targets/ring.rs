//! The fuzz target whose body is `verbsim_fuzz::ring`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(ring);
