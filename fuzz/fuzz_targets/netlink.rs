//! The fuzz target whose body is `verbsim_fuzz::netlink`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(netlink);
