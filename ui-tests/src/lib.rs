//! What the compiler says about consumers, right and wrong.
