// The two ceilings of a roofline. CHAINS independent multiply-adds hide each other's latency.

kernel __attribute__((vec_type_hint(floatV))) void multiply_add(global const floatV* from,
                                                                global floatV* to) {
  const floatV factor = from[0], term = from[1];
  floatV chains[CHAINS], sum = 0.0f;
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) chains[i] = from[2 + i];
#pragma unroll 4
  for (int step = 0; step < STEPS; ++step) {
#pragma unroll
    for (int i = 0; i < CHAINS; ++i) chains[i] = chains[i] * factor + term;
  }
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) sum += chains[i];
  to[get_global_id(0)] = sum;
}

kernel __attribute__((vec_type_hint(floatV))) void copy(global const floatV* from,
                                                        global floatV* to) {
  to[get_global_id(0)] = from[get_global_id(0)];
}
