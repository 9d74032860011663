//! The fuzz target whose body is `verbsim_fuzz::packets`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(packets);
