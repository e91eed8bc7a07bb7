"""The labeling page of `dagefast label`, and its server.

The modules, from the top down:

    server    the routes, and the checks of every request
    sitting   what the page can do: answer, skip, undo, add a class, audit and finish
    auditing  the final fit, its audit and the certificate
    cards     a row as the page shows it
    advice    when to stop labeling
    learner   the model, which is updated on a thread of its own
    answers   the user's answers and classes, as files

The page itself is page.html, page.css and page.js, which need no build step.
"""
