//! The fuzz target whose body is `verbsim_fuzz::topology`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(topology);
