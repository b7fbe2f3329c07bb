//! Writing a model to its file.

use std::path::Path;

use super::{FileError, Outputs};
use crate::Model;

impl Model {
    /// Writes the model, whole or not at all. Weights over 100 MB go in a second file beside it, which is named after
    /// their checksum.
    ///
    /// # Errors
    /// If a file cannot be written, or `path` holds raw data or weights that this model was read from.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let path = path.as_ref();
        let mut outputs = Outputs::new([path], self.sources())?;
        if let Some(name) = self.weights_name() {
            outputs.stage(&path.with_file_name(name), |file| self.write_weights(file))?;
        }
        outputs.stage(path, |file| file.write_all(&self.to_bytes()))?;
        outputs.commit()
    }
}
