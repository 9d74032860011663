#![cfg_attr(fuzzing, no_main)]

verbsim_fuzz::target!(ring);
