"""The stylesheet and the chart module that the live page and the evaluation report share."""
