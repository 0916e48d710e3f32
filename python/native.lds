/* PyTorch loads another Abseil beside ours, so the module exports nothing but its entry point. */
{
  global: PyInit__native;
  local: *;
};
