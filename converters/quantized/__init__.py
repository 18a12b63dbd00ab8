"""Quantized operators, and float operators whose operands were dequantized."""
