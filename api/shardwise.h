/* The C interface of shardwise. Questions and answers are UTF-8 JSON, as in docs/json.md.
 *
 * A function that returns a status sets `*message`, unless `message` is NULL, to a string for
 * shardwise_free or to NULL. Nothing throws, and engines share no state. The functions that take a
 * const engine may run on several threads at once, while no other function runs on that engine. */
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
  SHARDWISE_OUT_OF_MEMORY = 3,
  SHARDWISE_CANCELLED = 4 /* Only if a progress callback asks for it. */
} shardwise_status;

typedef struct shardwise_engine shardwise_engine;

/* The library's SHARDWISE_ABI_VERSION, and its release such as "0.1.0". */
int shardwise_abi_version(void);
const char* shardwise_version(void);

void shardwise_free(char* message);

/* An engine with the built-in ops. Pass SHARDWISE_ABI_VERSION. */
shardwise_status shardwise_create(int abi_version, shardwise_engine** engine, char** message);
void shardwise_destroy(shardwise_engine* engine);

/* `command` is "strategies", "solve", "reshard", "explain", "show", "validate", "discover" or
 * "plan"; or "ops" or "validate_all", which need no description. `options` is NULL, or an object
 * of the program's options, as {"memory_limit": "80GB"}; docs/embedding.md lists them. The message
 * is the answer, or else the error as plain text. A check that fails is an answer too. */
shardwise_status shardwise_ask(const shardwise_engine* engine, const char* command,
                               const char* description, const char* options, char** message);

/* How the search for a plan goes. Costs are in the objective's unit. */
typedef struct shardwise_progress {
  double elapsed_seconds;
  double cost; /* Of the best plan that fits; infinite until there is one. */
  double lower_bound;
} shardwise_progress;

typedef enum shardwise_control {
  SHARDWISE_CONTINUE = 0,
  SHARDWISE_STOP = 1,  /* End the search, and answer with the best plan so far. */
  SHARDWISE_CANCEL = 2 /* Give no answer, and return SHARDWISE_CANCELLED at once. */
} shardwise_control;

/* It returns a shardwise_control; any other number cancels. It is called on the thread that asked:
 * at the start, when a plan first fits, at the end, and in between about twenty times a second. */
typedef int (*shardwise_progress_callback)(void* context, const shardwise_progress* progress);

/* As shardwise_ask. `on_progress`, which may be NULL, hears of the search that "plan" makes, and
 * "validate" on a graph. */
shardwise_status shardwise_ask_with_progress(const shardwise_engine* engine, const char* command,
                                             const char* description, const char* options,
                                             shardwise_progress_callback on_progress, void* context,
                                             char** message);

/* An engine remembers what "solve" and "show" decided, until ops are added or this is called. So
 * call it when a rule's callback would now reply otherwise to the same call. */
void shardwise_clear_cache(const shardwise_engine* engine);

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
