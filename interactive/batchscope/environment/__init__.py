"""Whether the libraries, the GPU, the compiler and the machine agree. It runs where torch does not."""
