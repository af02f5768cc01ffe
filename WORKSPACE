workspace(name = "touchstone")

load("//third_party:repositories.bzl", "touchstone_repositories")

touchstone_repositories()

load("//third_party:own_repositories.bzl", "own_repositories")

own_repositories()
