"""`convert`, `load` and `report`: models whose convolution modules are replaced."""
