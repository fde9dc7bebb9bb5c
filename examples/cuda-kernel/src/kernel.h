// Starts to transpose a square matrix in GPU memory. `size` must be a multiple of TILE.
void transpose(const float *in, float *out, int size);
