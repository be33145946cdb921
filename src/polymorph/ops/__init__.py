"""Operations on tensors. Feature maps are `(B, C, H, W)`, stored channels-last."""
