#include "kernel.h"

// Each block goes through shared memory, so that both its reads and its writes are of whole rows.
__global__ void transpose_tiles(const float *in, float *out, int size) {
  // The extra column puts the items of one column in different memory banks.
  __shared__ float tile[TILE][TILE + 1];
  tile[threadIdx.y][threadIdx.x] = in[(blockIdx.y * TILE + threadIdx.y) * size + blockIdx.x * TILE + threadIdx.x];
  __syncthreads();
  out[(blockIdx.x * TILE + threadIdx.y) * size + blockIdx.y * TILE + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

void transpose(const float *in, float *out, int size) {
  transpose_tiles<<<dim3(size / TILE, size / TILE), dim3(TILE, TILE)>>>(in, out, size);
}
