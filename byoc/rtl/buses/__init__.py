"""The kinds of bus. Each finds its ports by name, and names its model in sim/ and its driver."""
