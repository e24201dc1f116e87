// Three operators for ONNX Runtime, in the domain "test": Cube, and Crash and Hang, which do what they say.
// pip's package has no header, so functions are taken from the API's table by their places in it.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { API_VERSION = 14, FLOAT = 1, MAX_RANK = 8 };
enum {
  CREATE_DOMAIN = 26, DOMAIN_ADD = 27, ADD_DOMAIN = 28, GET_DATA = 51, GET_RANK = 61, GET_DIMS = 62,
  GET_INFO = 65, GET_INPUT = 90, GET_OUTPUT = 91, RELEASE_INFO = 99,
};

static void **table;
#define CALL(place, parameters, ...) ((void *(*) parameters)table[place])(__VA_ARGS__)

static void cube(void *kernel, void *context) {
  void *input, *output, *info;
  size_t rank, count = 1;
  int64_t dims[MAX_RANK];
  float *x, *y;
  CALL(GET_INPUT, (void *, size_t, void **), context, 0, &input);
  CALL(GET_INFO, (void *, void **), input, &info);
  CALL(GET_RANK, (void *, size_t *), info, &rank);
  CALL(GET_DIMS, (void *, int64_t *, size_t), info, dims, rank);
  CALL(RELEASE_INFO, (void *), info);
  CALL(GET_OUTPUT, (void *, size_t, int64_t *, size_t, void **), context, 0, dims, rank, &output);
  CALL(GET_DATA, (void *, float **), input, &x);
  CALL(GET_DATA, (void *, float **), output, &y);
  for (size_t i = 0; i < rank; i++) count *= dims[i];
  for (size_t i = 0; i < count; i++) y[i] = x[i] * x[i] * x[i];
}

static void crash(void *kernel, void *context) { abort(); }

static void hang(void *kernel, void *context) {
  for (;;) pause();
}

// The start of struct OrtCustomOp, room for its rest, and a name.
struct op {
  uint32_t version;
  void *create, *get_name, *provider, *input_type, *inputs, *output_type, *outputs, *compute, *destroy;
  void *input_kind, *output_kind, *input_memory, *rest[32];
  const char *name;
};

static void *create(struct op *op) { return op; }
static const char *get_name(struct op *op) { return op->name; }
static void *none(void) { return NULL; }
static int type(void) { return FLOAT; }
static size_t one(void) { return 1; }

// Zero is the default of each enumeration.
#define OP(title, run) \
  {API_VERSION, create, get_name, none, type, one, type, one, run, none, none, none, none, {0}, title}
static struct op ops[] = {OP("Cube", cube), OP("Crash", crash), OP("Hang", hang)};

void *RegisterCustomOps(void *options, void **base) {
  // What a library prints must not be taken for an answer of qtool-ort.
  puts("registering operators");
  fflush(stdout);
  table = ((void **(*)(uint32_t))base[0])(API_VERSION);
  void *domain;
  CALL(CREATE_DOMAIN, (const char *, void **), "test", &domain);
  for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) CALL(DOMAIN_ADD, (void *, void *), domain, &ops[i]);
  return CALL(ADD_DOMAIN, (void *, void *), options, domain);
}
