#pragma once

#include <stdbool.h>
#include <stddef.h>

// Whether some of this many threads will be on slower cores than others.
bool nnacl_cores_are_uneven(size_t threads);

// Lets tests act as another CPU, on which up to this many threads are equally fast.
void nnacl_assume_even_cores(size_t count);
