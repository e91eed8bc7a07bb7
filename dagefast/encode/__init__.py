"""Turns a user's X into a matrix or a stack of images, in the same way at fit and at predict.

`inputs.check_input` accepts X, and `encoder.Encoder` does the rest with these modules.

Tables
    kinds             the kinds of columns
    columns           a column as a model holds it
    inference         infers each column's kind
    frames            turns the columns into features
    cells, vectors    read cells as text, numbers or vectors
    dates, numerals   parse dates and numbers as people type them
    parts, nested     split a cell into its words, or a record into its keys
    spelling          finds how a new file spells those
    relevance         finds the columns that say nothing of the classes
Texts
    words             TF-IDF
Images
    images            checks a stack of images, and holds its statistics
    image_files       reads files as pixels
Pretrained networks, for texts and images
    pretrained        finds and loads the files of one revision
    networks          runs one through sentence-transformers, or through its image processor
    fixed_pooling     runs one as version 0.1.0 did, for the models of that version
    embedder          embeds each distinct item once
    embedding_cache   keeps the embeddings on disk
"""
