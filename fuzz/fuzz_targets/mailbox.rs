//! The fuzz target whose body is `verbsim_fuzz::mailbox`.
#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(mailbox);
