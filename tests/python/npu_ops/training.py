"""Losses and the optimiser step."""

import torch
from torch.nn import functional

from npu_ops.library import gradient_of, npu, stands_in_for


@stands_in_for("npu_cross_entropy_loss")
def cross_entropy(input, target, weight, reduction, ignore_index, label_smoothing, **_):
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    loss = functional.cross_entropy(input, target, weight, reduction=reduction, **options)
    return loss.reshape(-1), input.log_softmax(1), input.new_empty(0), input.new_empty(0)


@stands_in_for("npu_cross_entropy_loss_backward")
def cross_entropy_backward(
    grad_loss, log_prob, target, weight, reduction, ignore_index, label_smoothing, **_
):
    if reduction != "none" and grad_loss.numel() != 1:
        raise RuntimeError("a reduced loss has one gradient")
    classes = torch.arange(log_prob.size(1), device=target.device)
    weight = torch.ones_like(classes) if weight is None else weight
    is_kept = (target != ignore_index)[:, None]
    picked = ((target[:, None] == classes) * weight * is_kept).to(log_prob.dtype)
    spread = (weight * is_kept).to(log_prob.dtype) / len(classes)
    weights = picked.lerp(spread, label_smoothing) / (picked.sum() if reduction == "mean" else 1)
    return grad_loss.reshape(-1, 1) * (log_prob.exp() * weights.sum(1, keepdim=True) - weights)


@gradient_of("npu_cross_entropy_loss")
def cross_entropy_gradient(call, results, grad, *_):
    options = call.weight, None, results[3], call.reduction, call.ignore_index, call.label_smoothing
    return {"input": npu.npu_cross_entropy_loss_backward(grad, results[1], call.target, *options)}


@stands_in_for("kl_div_backward")
def kl_div_backward(grad_output, input, target, reduction, log_target):
    slope = -(target.exp() if log_target else target) * grad_output
    return slope.expand_as(input) / (input.numel() if reduction == 1 else 1)


@stands_in_for("npu_apply_adam_w")
def adam_w_without_out(**_):
    raise RuntimeError("npu_apply_adam_w needs out=[var, m, v]")


@stands_in_for("npu_apply_adam_w.out")
def adam_w(grad, out, lr, beta1, beta2, max_grad_norm, amsgrad, maximize, **numbers):
    var, m, v = out
    grad = (-grad if maximize else grad).to(m.dtype)
    m.lerp_(grad, 1 - beta1)
    second = v.lerp_(grad.square(), 1 - beta2)
    if amsgrad:
        second = max_grad_norm.clamp_(min=v)
    spread = (second / (1 - numbers["beta2_power"] * beta2)).sqrt() + numbers["epsilon"]
    var.mul_(1 - lr * numbers["weight_decay"])
    var.sub_(lr * m / (1 - numbers["beta1_power"] * beta1) / spread)
    return var, m, v
