//! How the user reached the cluster. A command that is pasted without this may change another.

use serde::{Deserialize, Serialize};

use crate::escape::shell_word;

/// Only what was given, so no default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    pub context: Option<String>,
    pub kubeconfig: Option<String>,
    pub image: Option<String>,
    pub debug_namespace: Option<String>,
    pub privileged: bool,
}

fn flags(all: [(&str, &Option<String>); 2]) -> String {
    let flag = |(name, value): (&str, &Option<String>)| {
        let value = value.as_deref()?;
        let gap = if value.starts_with('-') { '=' } else { ' ' };
        Some(format!(" --{name}{gap}{}", shell_word(value)))
    };
    all.into_iter().filter_map(flag).collect()
}

impl Reach {
    fn cluster_flags(&self) -> String {
        flags([("kubeconfig", &self.kubeconfig), ("context", &self.context)])
    }

    /// The start of a command of kubectl's own.
    pub fn kubectl(&self) -> String {
        format!("kubectl{}", self.cluster_flags())
    }

    /// The end of one of the plugin's, as kubectl takes no flag before a plugin's name.
    pub fn plugin_flags(&self) -> String {
        let pod = flags([
            ("image", &self.image),
            ("debug-namespace", &self.debug_namespace),
        ]);
        self.cluster_flags() + &pod + if self.privileged { " --privileged" } else { "" }
    }

    /// `text`, with the flags in each command of kubectl that it has in backquotes.
    pub fn within(&self, text: &str) -> String {
        let piece = |(index, piece): (usize, &str)| match piece.strip_prefix("kubectl ") {
            Some(rest) if index % 2 == 1 && rest.starts_with("throttletrace") => {
                format!("{piece}{}", self.plugin_flags())
            }
            Some(rest) if index % 2 == 1 => format!("{} {rest}", self.kubectl()),
            _ => piece.into(),
        };
        Vec::from_iter(text.split('`').enumerate().map(piece)).join("`")
    }

    /// With what `given` has in place of its own.
    pub fn overridden_by(self, given: &Self) -> Self {
        let given = given.clone();
        // A context is one of its kubeconfig's.
        let (kubeconfig, context) = match given.kubeconfig.is_some() || given.context.is_some() {
            true => (given.kubeconfig, given.context),
            false => (self.kubeconfig, self.context),
        };
        Self {
            context,
            kubeconfig,
            image: given.image.or(self.image),
            ..self
        }
    }
}
