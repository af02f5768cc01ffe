"""The float operators of `com.microsoft`, into which optimisers fuse standard ones."""
