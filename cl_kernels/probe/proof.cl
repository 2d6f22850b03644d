// What the other kernels rely on, in small. Every work-item takes four floats, one half and one
// byte, and gives a row of answers that convsel/runtime/opencl/proof.py knows. The first one then
// counts the rounds of a long loop, which Mesa's llvmpipe ends early.

#define MOST_ITEMS 8
#define ANSWERS 6

typedef struct {
  int rounds, multiplier;
  float step, infinity;
} Arguments;

kernel void prove(global const float* floats, global const half* halves, global const char* bytes,
                  global int* answers, global half* rounded, global float* counted,
                  const Arguments given) {
  const int item = get_global_id(0), place = get_local_id(0);
  const float step = given.step;
  const float4 values = vload4(item, floats);
  const float4 products = values * values.wzyx + step;
  local float shared[MOST_ITEMS];
  shared[place] = products.x + products.y;
  barrier(CLK_LOCAL_MEM_FENCE);

  const float endless = values.y * given.infinity;
  global int* own = answers + item * ANSWERS;
  own[0] = shared[get_local_size(0) - 1 - place];
  own[1] = vload_half(item, halves) * 4.0f;
  own[2] = convert_char_sat_rte(values.x * 0.5f);
  own[3] = (long)bytes[item] * given.multiplier >> 16;
  own[4] = !isfinite(endless) + !isfinite(endless - values.y * values.y * given.infinity);
  own[5] = get_group_id(0);
  vstore_half_rte(values.z, item, rounded);

  const int rounds = given.rounds * (item == 0);
  float count = 0.0f;
  for (int i = 0; i < rounds; ++i) count += step;
  if (item == 0) *counted = count;
}
