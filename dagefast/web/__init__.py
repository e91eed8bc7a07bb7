"""The labeling page of `dagefast label`, and its server.

`server` checks each request and passes it to a `sitting`, which saves it in the `folder` and tells
the `learner`. The page itself is page.html, page.css and page.js, which need no build step.
"""
