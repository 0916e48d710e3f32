/* The C interface of shardwise. Questions and answers are UTF-8 JSON, as in docs/json.md.
 *
 * A function that returns a status sets `*message`, unless `message` is NULL, to a string for
 * shardwise_free or to NULL. Nothing throws, and engines share no state. shardwise_ask may run on
 * several threads at once, while no other function runs on that engine. */
#ifndef SHARDWISE_API_SHARDWISE_H_
#define SHARDWISE_API_SHARDWISE_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It changes only if a program built against this header could break. */
#define SHARDWISE_ABI_VERSION 1

typedef enum shardwise_status {
  SHARDWISE_OK = 0,
  SHARDWISE_BAD_INPUT = 2,
  SHARDWISE_OUT_OF_MEMORY = 3
} shardwise_status;

typedef struct shardwise_engine shardwise_engine;

/* The library's SHARDWISE_ABI_VERSION, and its release such as "0.1.0". */
int shardwise_abi_version(void);
const char* shardwise_version(void);

void shardwise_free(char* message);

/* An engine with the built-in ops. Pass SHARDWISE_ABI_VERSION. */
shardwise_status shardwise_create(int abi_version, shardwise_engine** engine, char** message);
void shardwise_destroy(shardwise_engine* engine);

/* `command` is "strategies", "solve", "reshard", "validate", "discover", "plan", or "ops", which
 * needs no description. `options` is NULL, or an object with any of "objective", "strict",
 * "no_rule", "rank", "seed", "memory_limit", "optimizer_state", "time_limit" and "threads". The
 * message is the answer, or else the error as plain text. A check that fails is an answer too. */
shardwise_status shardwise_ask(const shardwise_engine* engine, const char* command,
                               const char* description, const char* options, char** message);

/* Adds the ops of a rule file, given as text. See docs/rule-files.md. */
shardwise_status shardwise_load_rules(shardwise_engine* engine, const char* rules, char** message);

/* ---- Ops defined by callbacks. Each is given the call, as
 * {"op", "schema", "args": {NAME: value}, "outputs"} with tensors as {"shape", "dtype"}. It returns
 * 0, or else fails the call, with its reply as the reason. */

typedef struct shardwise_reply shardwise_reply;

/* Copies `text`. */
void shardwise_set_reply(shardwise_reply* reply, const char* text);

/* Row-major. Every dtype is held as double. A tensor that is None has -1 dims. */
typedef struct shardwise_tensor {
  int dims;
  const int64_t* shape;
  const char* dtype;
  double* data;
  size_t elements;
} shardwise_tensor;

typedef int (*shardwise_text_callback)(void* context, const char* call, shardwise_reply* reply);

/* Fills `outputs`, which start as zeros. It changes an input only if the op writes it and does not
 * return it. */
typedef int (*shardwise_kernel)(void* context, const char* call, const shardwise_tensor* inputs,
                                size_t input_count, const shardwise_tensor* outputs,
                                size_t output_count, shardwise_reply* reply);

/* Each callback may be NULL. `context` must outlive the engine. */
typedef struct shardwise_callbacks {
  void* context;
  shardwise_text_callback outputs; /* Replies with what a rule file has under "outputs". */
  shardwise_text_callback rule;    /* Replies with what it has under "rule". */
  shardwise_kernel kernel;
} shardwise_callbacks;

/* Adds the op of `entry`, which is one entry of a rule file's "ops", with callbacks in place of
 * the keys of their names. */
shardwise_status shardwise_define(shardwise_engine* engine, const char* entry,
                                  const shardwise_callbacks* callbacks, char** message);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif /* SHARDWISE_API_SHARDWISE_H_ */
