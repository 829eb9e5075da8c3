"""Reading and writing pictures. Tensors are float NCHW sRGB in [0, 1]."""
