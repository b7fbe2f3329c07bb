//! The two ways from k-space to an image.

use std::str::FromStr;

use serde::{Serialize, Serializer};

/// Where an image came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    /// The network.
    Network,
    /// The centred unitary inverse FFT.
    Ifft,
}

impl Path {
    /// The name used on the command line and in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Ifft => "ifft",
        }
    }
}

impl FromStr for Path {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Network, Self::Ifft].into_iter().find(|path| path.name() == text).ok_or("expected network or ifft")
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
