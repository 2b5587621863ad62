import anndata as ad
import pandas as pd
import pytest

import metgen as mg

TABLE = "gene,m-1,n1,p1\nALB,1.5,900,2\nTP53,3,4.5,5\n"
SHEET = """sample,role,cancer_type,tissue,patient
p1,primary,COLO,colon,007
n1,normal,,liver,007
m-1,metastasis,COLO,liver,8
"""
LABELS = {
    "role": ["metastasis", "normal", "primary"],
    "cancer_type": ["COLO", None, "COLO"],
    "tissue": ["liver", "liver", "colon"],
    "patient": ["8", "007", "007"],
}


@pytest.fixture
def read(tmp_path):
    def read(sheet=SHEET, table=TABLE, **options):
        (tmp_path / "table.csv").write_text(table)
        (tmp_path / "sheet.csv").write_text(sheet or "", encoding="utf-8")
        samples = sheet and tmp_path / "sheet.csv"
        return mg.io.read_expression(tmp_path / "table.csv", unit="fpkm", samples=samples, **options)

    return read


def labels(adata):
    return {key: [None if pd.isna(label) else label for label in adata.obs[key]] for key in LABELS if key in adata.obs}


@pytest.mark.parametrize(
    "sheet",
    [
        SHEET,
        "\ufeffSamples of 2024\n\n" + SHEET.replace(",", " ; ") + ";;;;\n",
        SHEET.upper(),
        SHEET.replace("COLO,colon", "ＣＯＬＯ,Colon."),
        SHEET.removeprefix("sample,"),
        SHEET.replace("sample,role,cancer_type,tissue,patient", "Sample ID,Sample Type,Disease,Biopsy site,Case"),
        SHEET.replace("primary,COLO", "Primary Tumor,coad").replace("normal,", "Solid Tissue Normal,READ"),
    ],
)
def test_ordinary_sheets_need_no_options(read, sheet):
    assert labels(read(sheet)) == LABELS


def test_own_columns_and_labels(read, tmp_path):
    sheet = "age/y,lib,kind,dx,tissue,from,who\n61,p1,T,crc,x,colon,007\n61,n1,n,,x,liver,007\n,m-1,M,CRC,x,liver,8\n"
    adata = read(
        sheet,
        columns={"sample": "lib", "role": "kind", "cancer_type": "dx", "tissue": "From", "patient": "who"},
        labels={"role": {"T": "primary", "N": "normal", "M": "metastasis"}, "cancer_type": {"CRC": "COAD"}},
    )
    adata.write_h5ad(tmp_path / "study.h5ad")
    adata = ad.read_h5ad(tmp_path / "study.h5ad")
    assert labels(adata) == LABELS
    assert adata.obs["age_y"].mean() == 61
    assert set(adata.obs["tissue_original"]) == {"x"}


def test_an_h5ad_file_is_its_own_sheet(read, tmp_path):
    read().write_h5ad(tmp_path / "study.h5ad")
    assert labels(mg.io.read_expression(tmp_path / "study.h5ad", unit="log2(fpkm+1)")) == LABELS


def test_names_that_r_mangled(read):
    assert list(read(table=TABLE.replace("m-1", "m.1")).obs_names) == ["m-1", "n1", "p1"]


def test_without_a_sheet(read):
    assert labels(read(None)) == {}
    table = "gene,TCGA-AB-1234-01A,TCGA-AB-1234-11A-01R\nALB,1.5,2\n"
    assert labels(read(None, table, cancer_type="LIHC", tissue="Liver")) == {
        "role": ["primary", "normal"],
        "cancer_type": ["HCC", None],
        "tissue": ["liver"] * 2,
        "patient": ["TCGA-AB-1234"] * 2,
    }


def test_left_out_samples_are_listed_and_never_parsed(read):
    adata = read(SHEET.replace("n1,", "n2,"), TABLE.replace("1.5", "broken"), exclude=["m-1"], unmatched="drop")
    assert list(adata.obs_names) == ["p1"]
    assert adata.uns["assembly"]["dropped"].set_index("name")["reason"].to_dict() == {
        "m-1": "excluded",
        "n1": "not in the sample sheet",
        "n2": "not in the table",
    }


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        (SHEET.replace("n1,normal,,liver,007\n", ""), {}, "table.csv: 'n1' missing from the sample sheet"),
        (SHEET + "x,normal,,lung,1\n", {}, "table.csv: the sheet's 'x' missing from the table"),
        (SHEET + "n1,normal,,lung,1\n", {}, "Duplicate samples in .*sheet.csv: 'n1'"),
        (SHEET.replace("normal", "organoid"), {}, "sheet.csv: unknown role 'organoid' for 'n1'"),
        (SHEET.replace("COLO,liver", "COLO,unknown"), {}, r"sheet.csv: no tissue \(site\) for 'm-1'"),
        (SHEET.replace("COLO,colon", ",colon"), {}, "sheet.csv: no cancer type for 'p1'"),
        (SHEET.replace("patient", "biopsy_tissue"), {}, "'tissue', 'biopsy_tissue' could be the tissue"),
        (SHEET.replace("colon", "colon,left"), {}, "row of 'p1' has more cells"),
        (SHEET, {"columns": {"tissue": "organ"}}, "no column 'organ'"),
        (SHEET, {"columns": {"organ": "tissue"}}, "`columns` has 'organ'"),
        (SHEET, {"labels": {"T": "primary"}}, "`labels` has 'T'"),
        (SHEET, {"exclude": ["p2"]}, "cannot exclude 'p2'"),
    ],
)
def test_bad_sheets_name_the_cause(read, sheet, options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        read(sheet, **options)
