workspace(name = "touchstone")

load("//third_party:repositories.bzl", "touchstone_repositories")

touchstone_repositories()

load("//models:pretrained.bzl", "pretrained_repositories")

pretrained_repositories()
