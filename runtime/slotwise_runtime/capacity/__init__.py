"""The question before any training: will this traffic fit?"""
