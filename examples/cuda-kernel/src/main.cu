// Times the kernel on a matrix of the given size, checks its result, and prints one row of JSON.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "kernel.h"

constexpr int ROUNDS = 1000;

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(status));
  exit(1);
}

int main(int count, char **arguments) {
  const int size = count > 1 ? atoi(arguments[1]) : 1024;
  std::vector<float> given(size_t(size) * size), result(given.size());
  for (size_t at = 0; at < given.size(); at++) given[at] = at % 9973;
  const size_t bytes = given.size() * sizeof(float);
  float *in, *out, milliseconds;
  check(cudaMalloc(&in, bytes));
  check(cudaMalloc(&out, bytes));
  check(cudaMemcpy(in, given.data(), bytes, cudaMemcpyHostToDevice));

  cudaEvent_t start, end;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&end));
  for (int round = -ROUNDS / 10; round < ROUNDS; round++) {
    if (round == 0) check(cudaEventRecord(start));
    transpose(in, out, size);
  }
  check(cudaGetLastError());
  check(cudaEventRecord(end));
  check(cudaEventSynchronize(end));
  check(cudaEventElapsedTime(&milliseconds, start, end));

  check(cudaMemcpy(result.data(), out, bytes, cudaMemcpyDeviceToHost));
  for (size_t at = 0; at < given.size(); at++) {
    if (result[at % size * size + at / size] == given[at]) continue;
    fprintf(stderr, "item %zu is wrong\n", at);
    return 1;
  }
  printf("{\"time_us\": %.3f}\n", 1000 * milliseconds / ROUNDS);
}
