//! The fuzz target whose body is `verbsim_fuzz::syscalls`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(syscalls);
