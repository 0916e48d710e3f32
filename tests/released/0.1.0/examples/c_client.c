/* Solves a call through the C ABI, defines an op by callbacks, and validates two rules for it. */
#include <shardwise.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char kMatmul[] =
    "{\"op\": \"mm\", \"mesh\": [4], \"args\": ["
    "{\"shape\": [64, 32], \"dims_mapping\": [-1, 0]},"
    "{\"shape\": [32, 16], \"dims_mapping\": [0, -1]}]}";

static const char kSquareOp[] =
    "{\"schema\": \"demo::square(Tensor x) -> Tensor\", \"outputs\": [{\"like\": \"x\"}]}";
static const char kSquareCall[] =
    "{\"op\": \"demo::square\", \"mesh\": [2, 2], \"args\": [{\"shape\": [5, 6]}]}";

static int SquareRule(void* context, const char* call, shardwise_reply* reply) {
  const int* claims_linear = context;
  (void)call;
  shardwise_set_reply(reply, *claims_linear ? "{\"pointwise\": true, \"linear_in\": [\"x\"]}"
                                            : "{\"pointwise\": true}");
  return 0;
}

static int SquareKernel(void* context, const char* call, const shardwise_tensor* inputs,
                        size_t input_count, const shardwise_tensor* outputs, size_t output_count,
                        shardwise_reply* reply) {
  (void)context, (void)call, (void)input_count, (void)output_count, (void)reply;
  for (size_t i = 0; i < outputs[0].elements; ++i) {
    outputs[0].data[i] = inputs[0].data[i] * inputs[0].data[i];
  }
  return 0;
}

/* Prints and frees the message. Stops unless the call succeeded and said `expected`, if given. */
static void Expect(shardwise_status status, char** message, const char* expected) {
  const char* text = *message != NULL ? *message : "";
  const int holds = status == SHARDWISE_OK && (expected == NULL || strstr(text, expected) != NULL);
  if (*text != '\0') printf("%.200s\n", text);
  shardwise_free(*message);
  if (!holds) exit(EXIT_FAILURE);
}

int main(void) {
  shardwise_engine* engine = NULL;
  char* message = NULL;
  Expect(shardwise_create(SHARDWISE_ABI_VERSION, &engine, &message), &message, NULL);
  Expect(shardwise_ask(engine, "solve", kMatmul, NULL, &message), &message, "P(sum)");

  int claims_linear = 0;
  const shardwise_callbacks callbacks = {&claims_linear, NULL, SquareRule, SquareKernel};
  Expect(shardwise_define(engine, kSquareOp, &callbacks, &message), &message, NULL);
  Expect(shardwise_ask(engine, "validate", kSquareCall, NULL, &message), &message, "\"ok\":true");

  /* The square of a sum is not the sum of the squares. */
  claims_linear = 1;
  Expect(shardwise_ask(engine, "validate", kSquareCall, NULL, &message), &message, "\"ok\":false");

  shardwise_destroy(engine);
  return EXIT_SUCCESS;
}
