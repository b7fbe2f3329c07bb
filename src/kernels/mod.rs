//! Dense and convolution arithmetic.

mod instruction_set;

pub use instruction_set::InstructionSet;
