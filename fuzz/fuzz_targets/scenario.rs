//! The fuzz target whose body is `verbsim_fuzz::scenario`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(scenario);
