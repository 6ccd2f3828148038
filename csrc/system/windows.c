// Windows 10 and later: threads, cores, memory and the clock.
#include "system/system.h"

#ifdef _WIN32
#include <malloc.h>
#include <stdlib.h>
#include <windows.h>

#include "base/size.h"

struct Thread {
  void (*run)(void *);
  void *argument;
  HANDLE woken;
};

// Windows has its cores in groups of up to 64, and an affinity names those of one group. This gives
// their count if the user has set one, and otherwise 0.
static size_t cores_of_affinity(void) {
  DWORD_PTR allowed, all;
  if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) || allowed == all) return 0;
  return (size_t)__builtin_popcountll(allowed);
}

// Before Windows 11 all threads start in one group. Those that it has no cores for go to the next.
static void choose_group(HANDLE thread, size_t number) {
  const WORD groups = GetActiveProcessorGroupCount();
  GROUP_AFFINITY own;
  if (groups < 2 || cores_of_affinity() || !GetThreadGroupAffinity(thread, &own)) return;
  WORD group = own.Group;
  size_t cores = GetActiveProcessorCount(group);
  for (; cores > 0 && number >= cores; cores = GetActiveProcessorCount(group))
    number -= cores, group = (group + 1) % groups;
  if (cores == 0 || group == own.Group) return;
  const GROUP_AFFINITY other = {.Mask = ~(KAFFINITY)0 >> (64 - cores), .Group = group};
  SetThreadGroupAffinity(thread, &other, NULL);
}

static DWORD WINAPI thread_main(void *argument) {
  const Thread *self = argument;
  self->run(self->argument);
  return 0;
}

// The threads outlive a FreeLibrary, so their code must too.
static void stay_loaded(void) {
  HMODULE module;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     (const void *)thread_main, &module);
}

bool nnacl_start_thread(Thread **thread, size_t number, void (*run)(void *), void *argument) {
  if (!(*thread = malloc(sizeof **thread))) return false;
  const HANDLE woken = CreateEventW(NULL, FALSE, FALSE, NULL);  // one wait resets it
  **thread = (Thread){run, argument, woken};
  stay_loaded();
  const HANDLE created = woken ? CreateThread(NULL, STACK_BYTES, thread_main, *thread,
                                              STACK_SIZE_PARAM_IS_A_RESERVATION, NULL)
                               : NULL;
  if (created) {
    choose_group(created, number);
    CloseHandle(created);
    return true;
  }
  if (woken) CloseHandle(woken);
  free(*thread);
  return false;
}

void nnacl_sleep(Thread *self) { WaitForSingleObject(self->woken, INFINITE); }
void nnacl_wake(Thread *thread) { SetEvent(thread->woken); }
void nnacl_yield(void) { SwitchToThread(); }
void nnacl_after_fork(void (*forget_threads)(void)) { (void)forget_threads; }

// A container's limit is a job's share of all the cores, in hundredths of a percent.
static size_t cores_of_quota(size_t all) {
  const DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job = {0};
  QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &job, sizeof job, NULL);
  return (job.ControlFlags & capped) == capped ? divide_up(job.CpuRate * all, 10000) : all;
}

// The slowest class is 0. Intel's efficient cores are each about as fast as half of a large one,
// which Windows counts as a core too, so all of them are used.
static bool has_efficiency_classes(void) {
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &bytes);
  char *list = malloc(bytes);
  if (!list || !GetLogicalProcessorInformationEx(RelationProcessorCore, (void *)list, &bytes))
    bytes = 0;
  bool found = false;
  const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX *core;
  for (size_t at = 0; at < bytes; at += core->Size) {
    core = (const void *)(list + at);
    found |= core->Processor.EfficiencyClass > 0;
  }
  free(list);
  return found;
}

Cores nnacl_usable_cores(void) {
  const size_t all = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), allowed = cores_of_affinity();
  return (Cores){size_min(allowed ? allowed : all, cores_of_quota(all)),
                 has_efficiency_classes() ? 1 : SIZE_MAX};
}

void *nnacl_allocate_lines(size_t lines) { return _aligned_malloc(lines * CACHE_LINE, CACHE_LINE); }
void nnacl_free_lines(void *memory) { _aligned_free(memory); }

// Large pages need a privilege that users do not have.
void nnacl_prefer_huge_pages(void *start, size_t bytes) { (void)start, (void)bytes; }

double nnacl_clock_seconds(void) {
  LARGE_INTEGER ticks, each_second;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&each_second);
  return (double)ticks.QuadPart / (double)each_second.QuadPart;
}

ArmFeatures nnacl_arm_features(void) {
  return (ArmFeatures){.neon = IsProcessorFeaturePresent(PF_ARM_V8_INSTRUCTIONS_AVAILABLE),
                       .sdot = IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE)};
}
#endif
