"""The A2A protocol as data and pure functions: model, states, errors and encodings. No I/O."""
