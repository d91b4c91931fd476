"""What stands behind `library` and `ops`: schemas, the operators that programs define, and the `aten` names."""
