//! Dense and convolution arithmetic. Public only for the tests and benchmarks, and not a stable interface.
//!
//! Every layer comes down to [`Kernel::multiply`], whose blocking is shared and whose innermost loop is the only
//! code written per instruction set. A layer is planned first, which tells its memory, and given weights later.

mod aligned;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod convolution;
mod dense;
mod direct;
mod instruction_set;
mod layer;
mod multiply;
#[cfg(target_arch = "aarch64")]
mod neon;
mod phase;
mod pointwise;
mod scalar;
mod threads;
mod values;
mod winograd;
mod winograd_transforms;

pub use convolution::{ConvolutionShape, plan_convolution};
pub use dense::{DenseShape, plan_dense};
pub use instruction_set::{InstructionSet, Kernels};
pub use layer::{Arithmetic, Finish, Layer, Passes, WeightKind};
pub use multiply::{Kernel, PANEL, Rows};
pub use phase::LocalPhase;
pub use pointwise::{ABSENT, Operand, Operation, Pointwise, mean};
pub use threads::Threads;
pub use values::{Encoding, Quantization};
