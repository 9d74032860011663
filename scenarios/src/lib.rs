//! verbsim's scenario files, workloads and reports.
