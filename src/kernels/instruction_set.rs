//! Which vector instructions the kernels may use.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A family of kernels. Within one architecture, a later variant is faster than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstructionSet {
    /// The plain reference, on any processor.
    Scalar,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with AVX-512 and VNNI: Ice Lake, Zen 4 and later.
    Avx512Vnni,
    /// Any AArch64 processor.
    Neon,
    /// AArch64 with `sdot`: Cortex-A55, Cortex-A75 and later.
    NeonDot,
}

impl InstructionSet {
    const ALL: [Self; 5] = [Self::Scalar, Self::Avx2, Self::Avx512Vnni, Self::Neon, Self::NeonDot];

    /// The sets that this processor runs, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Scalar].into_iter()
    }

    /// The name used on the command line and in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::Avx512Vnni => "avx512-vnni",
            Self::Neon => "neon",
            Self::NeonDot => "neon-dot",
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for InstructionSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|set| set.name() == text);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
