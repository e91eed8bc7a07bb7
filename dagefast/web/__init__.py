"""The labeling page of `dagefast label`, and its server.

The modules, from the top down:

    server    the routes, and the checks of every request
    sitting   what the page can do: answer, correct, undo, change the classes, audit and finish
    tabs      the rows that each person holds, and the steps that each can undo
    steps     the changes that a user makes, and how each is taken back
    auditing  the final fit, its audit and the certificate
    cards     a row as the page shows it
    advice    when to stop labeling
    learner   the model, which is updated on a thread of its own
    folder    the answers, classes and progress on disk, opened for today's data
    migration the folders of format version 1
    answers   the lines of answers.csv, and their rows
    own_file  a file that is set aside if someone else has written it

The page itself is page.html, page.css and page.js, which need no build step.
"""
