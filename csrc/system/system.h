// All that the library asks of the operating system, but for files. Each source in this folder
// compiles to nothing on the other systems, and no file outside it asks which system it is on.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64 };

// Threads never end. Their stacks have this size, whatever the system's default: musl's is 128 KB.
enum { STACK_BYTES = 1 << 20 };
typedef struct Thread Thread;

// Calls run(argument) on a new thread, which takes no signals, and sets `thread` before that.
// The process's threads have the numbers from 1 up, by which they may be spread over the cores.
bool nnacl_start_thread(Thread **thread, size_t number, void (*run)(void *), void *argument);

// A wake that comes before the sleep is not lost: that sleep ends at once.
void nnacl_sleep(Thread *self);
void nnacl_wake(Thread *thread);

// Offers this core to another thread.
void nnacl_yield(void);

// The child of each later fork calls this, since it has none of its parent's other threads.
void nnacl_after_fork(void (*forget_threads)(void));

typedef struct {
  size_t count;  // that this process may use, less any that are far slower than the rest
  size_t even;   // up to this many threads are equally fast: at least 1, and SIZE_MAX on most CPUs
} Cores;

Cores nnacl_usable_cores(void);

// Starts on a cache line. NULL if there is not enough memory.
void *nnacl_allocate_lines(size_t lines);
void nnacl_free_lines(void *memory);

// A hint for memory that is walked with wide strides, which small pages make slow.
void nnacl_prefer_huge_pages(void *start, size_t bytes);

// From some fixed moment. It never goes back.
double nnacl_clock_seconds(void);

// An Arm CPU's extensions, since programs may not read its registers. Other CPUs have none.
typedef struct {
  bool neon;  // with fused multiply-add
  bool sdot, i8mm;
} ArmFeatures;

ArmFeatures nnacl_arm_features(void);
