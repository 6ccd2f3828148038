// Wine 8 lacks bcryptprimitives.dll, from which whatever is written in Rust takes its random
// numbers. With this in its place, safetensors and tokenizers load there.
#include <windows.h>

BOOLEAN NTAPI SystemFunction036(void *data, ULONG bytes);  // RtlGenRandom

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T bytes) {
  return SystemFunction036(data, (ULONG)bytes);
}
