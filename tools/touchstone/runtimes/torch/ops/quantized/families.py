"""The operators of `com.microsoft` that quantisers write."""
