#include "runtime/operations.h"

#include "net/operations.h"

OPERATION(find_real, FIND_REAL) {
  require(call, args->places.length == args->mask.length && args->mask.length <= INT32_MAX);
  if (running(call)) call->status = CALL_STOPPED;
}

OPERATION(call_host, CALL_HOST) {
  (void)args;
  if (running(call)) call->status = CALL_STOPPED;
}

#define LIST_OPERATION(name) nnacl_op_##name,
static const Operation *(*const operations[])(void) = {nnacl_op_find_real, nnacl_op_call_host,
                                                       EACH_OPERATION(LIST_OPERATION)};

const Operation *nnacl_operation(size_t number) {
  return number < sizeof operations / sizeof *operations ? operations[number]() : NULL;
}

const Operation *nnacl_read_operation(Reader *reader) {
  const Operation *operation = nnacl_operation(read_below(reader, SIZE_MAX));
  return expect(reader, operation) ? operation : NULL;
}
