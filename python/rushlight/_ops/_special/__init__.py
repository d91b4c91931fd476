"""The numerical methods behind the special functions. They are loaded on first use."""
