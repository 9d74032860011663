//! The fuzz target whose body is `verbsim_fuzz::peers`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(peers);
