//! The fuzz target whose body is `verbsim_fuzz::decisions`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(decisions);
