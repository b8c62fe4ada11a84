//! Something that tracing needs and does not have. `check` and tracing print the same text.

use std::fmt;

#[derive(Clone, Debug)]
pub struct UnmetRequirement {
    pub problem: String,
    pub remedy: String,
}

impl UnmetRequirement {
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }
}

impl fmt::Display for UnmetRequirement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}\n{}", self.problem, self.remedy)
    }
}

impl std::error::Error for UnmetRequirement {}
