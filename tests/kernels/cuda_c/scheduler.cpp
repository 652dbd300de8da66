// Runs the threads of a block as fibers. A warp runs as far as it can before the next one starts,
// and a lane as far as it can before the next lane, so a missing barrier gives wrong values.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Index { unsigned x, y, z; };
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
struct Fiber {
  void* resume_at[5];
  bool exists;
  State state;
  unsigned mask;
  unsigned long long given;
};

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
int emulated_lane;
char* emulated_shared;
}

constexpr int STACK_BYTES = 1 << 17, MOST_SHARED_BYTES = 227 * 1024, MARGIN = 4096;
alignas(128) static char shared_memory[MOST_SHARED_BYTES + MARGIN];
static Fiber fibers[1024], *current;
static unsigned long long exchanged[1024];
static void* scheduler_at[5];
static void (*kernel)(const void*);
static const void* arguments;
static const char* fault;

// `swapcontext` makes a system call, so `setcontext` only starts a fiber, and jumps do the rest.
__attribute__((noipa)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) static void wait(State state) {
  current->state = state;
  if (!__builtin_setjmp(current->resume_at)) jump(scheduler_at);
}

static void live() {
  for (;;) kernel(arguments), wait(DONE);
}

__attribute__((noipa)) static void resume(unsigned thread) {
  current = fibers + thread, emulated_lane = thread % 32;
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
  if (__builtin_setjmp(scheduler_at)) return;
  if (current->exists) jump(current->resume_at);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, live, 0);
  current->exists = true;
  setcontext(&context);
}

// Lets one group of lanes go on, if all that its mask names have arrived or ended.
static bool release_lanes(int first, int count) {
  Fiber* warp = fibers + first;
  for (int leader = 0; leader < count; leader++) {
    if (warp[leader].state != AT_WARP_BARRIER) continue;
    unsigned mask = warp[leader].mask;
    bool complete = mask >> leader & 1;
    for (int i = 0; i < count; i++)
      if (mask >> i & 1 && warp[i].state != DONE)
        complete &= warp[i].state == AT_WARP_BARRIER && warp[i].mask == mask;
    if (!complete) continue;
    for (int i = 0; i < 32; i++) {
      bool joins = i < count && mask >> i & 1 && warp[i].state != DONE;
      exchanged[first + i] = joins ? warp[i].given : ~0ull;
      if (joins) warp[i].state = READY;
    }
    return true;
  }
  return false;
}

static void run_block(int threads) {
  for (int t = 0; t < threads; t++) fibers[t].state = READY;
  for (bool waiting = true; waiting;) {
    for (int first = 0; first < threads; first += 32) {
      int count = threads - first < 32 ? threads - first : 32;
      do {
        for (int t = first; t < first + count; t++)
          if (fibers[t].state == READY) resume(t);
      } while (release_lanes(first, count));
    }
    waiting = false;
    for (int t = 0; t < threads; t++) {
      if (fibers[t].state == AT_WARP_BARRIER) {
        fault = "lanes wait for one that does not come";
        for (Fiber& fiber : fibers) fiber.exists = false;
        return;
      }
      if (fibers[t].state == AT_BLOCK_BARRIER) fibers[t].state = READY, waiting = true;
    }
  }
}

extern "C" {
void __syncthreads() { wait(AT_BLOCK_BARRIER); }

const unsigned long long* emulated_exchange(unsigned mask, unsigned long long value) {
  current->mask = mask, current->given = value;
  wait(AT_WARP_BARRIER);
  return exchanged + (current - fibers) / 32 * 32;
}

// Kernels are built with -fsanitize=alignment, which calls this.
void __ubsan_handle_type_mismatch_v1(void*, void*) { fault = "misaligned address"; }

// Returns what went wrong, if anything. `sizes` are the grid's and the block's.
const char* emulated_launch(void (*entry)(const void*), const void* slots, const Index* sizes, int shared) {
  kernel = entry, arguments = slots, gridDim = sizes[0], blockDim = sizes[1], fault = nullptr;
  emulated_shared = shared_memory;
  int threads = blockDim.x * blockDim.y * blockDim.z;
  if (threads < 1 || threads > 1024 || shared > MOST_SHARED_BYTES) return "invalid block";
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x && !fault; blockIdx.x++) {
        memset(shared_memory, 0xff, shared + MARGIN);  // NaN, in every float type.
        run_block(threads);
        for (int i = 0; i < MARGIN; i++)
          if (shared_memory[shared + i] != char(0xff)) fault = "a write past the shared memory";
      }
  return fault;
}
}
